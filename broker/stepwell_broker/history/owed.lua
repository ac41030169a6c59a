-- A retired tree is owed to SQL until its root's field `copied` names the history's database.

local function owe_copy(root)
  -- A probe has no place in the sequence, and is no run.
  if redis.call('HEXISTS', keys.run(root), 'seq') == 0 then return end
  redis.call('HSETNX', keys.run(root), 'owed', whole(now))
  redis.call('ZADD', keys.uncopied, 'NX', whole(now), root)
end

local function keeps_history() return redis.call('EXISTS', keys.history) == 1 end

-- A run has changed since it ended. The counts tell a copy in flight that it is out of date.
local function owe_again(run, root)
  if not keeps_history() or redis.call('EXISTS', keys.run(root)) == 0 then return end
  redis.call('HINCRBY', keys.run(run), 'changes', 1)
  if run ~= root then redis.call('HINCRBY', keys.run(root), 'changes', 1) end
  redis.call('HDEL', keys.run(root), 'copied')
  if redis.call('HEXISTS', keys.run(root), 'retired') == 1 then owe_copy(root) end
end

local function is_copied(root)
  local copied = redis.call('HGET', keys.run(root), 'copied')
  return copied and copied == redis.call('HGET', keys.history, 'database')
end
