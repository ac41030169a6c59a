-- Delete the trees of runs that are past their retention.
-- ARGV[2]   in how many ms to look again at a tree that can't go yet
-- Returns   1 if there may be more
-- @include dispatcher/batches
-- @include runs/records
local function purge(root)
  local tree = redis.call('LRANGE', keys.tree(root), 0, -1)
  tree[#tree + 1] = root
  for _, run in ipairs(tree) do
    local format, retired = unpack(redis.call('HMGET', keys.run(run), 'v', 'retired'))
    if format and (is_newer(format) or not retired) then
      return redis.call('ZADD', keys.retained, now + ARGV[2], root)
    end
  end
  for _, run in ipairs(tree) do
    local key = keys.run(run)
    local agent, status, once = unpack(redis.call('HMGET', key, 'agent', 'status', 'once'))
    if agent then unindex_run(run, agent, status) end
    if once then redis.call('DEL', once) end
    redis.call('UNLINK', key, keys.transcript(run), keys.events(run), keys.tree(run))
  end
  redis.call('ZREM', keys.retained, root)
end

local due, more = due_by(keys.retained, now)
for _, root in ipairs(due) do purge(root) end
return more
