-- Delete the trees of runs that are past their retention, a batch of runs at a time.
-- Parents go before their children, so a run that can still be read has its whole tree.
-- While history is on, a tree goes only once it is in SQL, and it has then only moved.
-- ARGV[2]   in how many ms to look again at a tree that can't go yet
-- Returns   1 if there may be more
-- @include batches/totals
-- @include dispatcher/due
-- @include files/owners
-- @include history/owed
-- @include runs/records
-- @include tenants/totals
local left, is_moving = BATCH, keeps_history()

local function may_go(run)
  local format, retired = unpack(redis.call('HMGET', keys.run(run), 'v', 'retired'))
  -- A fork's first step reads its source, and no step reads SQL.
  if is_moving and redis.call('EXISTS', keys.forks(run)) == 1 then return false end
  return not format or (retired and not is_newer(format))
end

-- It returns 'all', 'some' if the batch ran out first, or 'kept'. The root notes how far it got.
local function check_tree(root)
  if not may_go(root) then return 'kept' end
  local held, seq = unpack(redis.call('HMGET', keys.run(root), 'held', 'seq'))
  if held and tonumber(held) > now then return 'kept' end
  if is_moving and seq and not is_copied(root) then
    owe_copy(root)
    return 'kept'
  end
  -- The run that resumes it may yet go on with any of its children.
  local successor = redis.call('HGET', keys.run(root), 'resumed_as')
  if successor and redis.call('EXISTS', keys.run(successor)) == 1 then return 'kept' end
  local checked = tonumber(redis.call('HGET', keys.run(root), 'checked')) or 0
  local runs = redis.call('LRANGE', keys.tree(root), checked, checked + left - 1)
  left = left - #runs
  for _, run in ipairs(runs) do
    if not may_go(run) then return 'kept' end
  end
  if checked + #runs >= redis.call('LLEN', keys.tree(root)) then return 'all' end
  redis.call('HSET', keys.run(root), 'checked', checked + #runs)
  return 'some'
end

-- A run that moves still counts in its batch and its tenant.
local function delete_run(run, moves)
  local key = keys.run(run)
  local agent, status, once, labels, session, batch, tenant, expires = unpack(redis.call('HMGET',
    key, 'agent', 'status', 'once', 'labels', 'session', 'batch', 'tenant', 'expires'))
  if agent then unindex_run(run, agent, status) end
  if labels then unlabel_run(run, labels) end
  local may_be_resumed = moves and status ~= 'succeeded' and status ~= 'stopped'
  if session and not may_be_resumed and redis.call('GET', keys.last_turn(session)) == run then
    redis.call('DEL', keys.last_turn(session))
  end
  if moves then
    if agent then redis.call('HSET', keys.history, 'moved', 1) end
    if tenant then unindex_for_tenant(run, tenant, status) end
    if once then redis.call('PEXPIRE', once, whole((tonumber(expires) or now) - now)) end
  else
    if batch then leave_batch(run) end
    if tenant then leave_tenant(run, tenant) end
    if once then redis.call('DEL', once) end
  end
  redis.call('UNLINK', key, keys.transcript(run), keys.events(run), keys.watchers(run))
end

local function purge(root)
  -- A tree whose root is gone has been checked.
  if redis.call('EXISTS', keys.run(root)) == 1 then
    local verdict = check_tree(root)
    if verdict == 'kept' then redis.call('ZADD', keys.retained, now + ARGV[2], root) end
    if verdict ~= 'all' then return end
  end
  -- Even with no hash: whoever was putting it back may have died.
  delete_run(root, is_moving)
  release_files(root, now)
  for _, run in ipairs(left > 0 and redis.call('LPOP', keys.tree(root), left) or {}) do
    delete_run(run, is_moving)
    left = left - 1
  end
  if redis.call('EXISTS', keys.tree(root)) == 0 then redis.call('ZREM', keys.retained, root) end
end

local due, more = due_by(keys.retained, now)
for _, root in ipairs(due) do
  purge(root)
  left = left - 1
  if left <= 0 then return 1 end
end
return more
