-- Take trees to copy. Each stays owed until it is marked: putting it off keeps other copiers away.
-- It also looks through a slice of the trees that were retired before history was on.
-- ARGV[2..] the copier's database, how many to take, for how many ms to put each off
-- Returns   {1 if there may be more, {{root, its changes, its descendants, its files}...}}
--           | 'another' if the history is in another database | 'unclaimed' if it is in none yet
-- @include history/owed
local database, scan = unpack(redis.call('HMGET', keys.history, 'database', 'scan'))
if database ~= ARGV[2] then return database and 'another' or 'unclaimed' end

if scan ~= 'done' then
  local page = redis.call('ZSCAN', keys.retained, scan or 0, 'COUNT', 200)
  for i = 1, #page[2], 2 do
    if not is_copied(page[2][i]) then owe_copy(page[2][i]) end
  end
  scan = page[1] == '0' and 'done' or page[1]
  redis.call('HSET', keys.history, 'scan', scan)
end

local due, trees = redis.call('ZRANGEBYSCORE', keys.uncopied, '-inf', now, 'LIMIT', 0, ARGV[3]), {}
for _, root in ipairs(due) do
  local format, changes = unpack(redis.call('HMGET', keys.run(root), 'v', 'changes'))
  if format then
    redis.call('ZADD', keys.uncopied, whole(now + ARGV[4]), root)
    local descendants, files = redis.call('LLEN', keys.tree(root)), redis.call('HLEN', keys.files(root))
    trees[#trees + 1] = {root, tonumber(changes) or 0, descendants, files}
  else
    redis.call('ZREM', keys.uncopied, root)
  end
end
return {(scan ~= 'done' or #due == tonumber(ARGV[3])) and 1 or 0, trees}
