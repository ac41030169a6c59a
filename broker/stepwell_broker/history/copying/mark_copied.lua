-- Let trees that are in SQL leave Redis when their time comes. Safe to repeat.
-- ARGV[2..] the database, and JSON of [root, its changes as copied, when it may leave, when it
--           leaves SQL] for each. The times are texts, and '' for no such setting.
-- Returns   nothing
if redis.call('HGET', keys.history, 'database') ~= ARGV[2] then return end
for _, tree in ipairs(cjson.decode(ARGV[3])) do
  local root, copied, leaves, gone = unpack(tree)
  local key, due = keys.run(root), tonumber(redis.call('ZSCORE', keys.retained, root))
  local format, changes, expires = unpack(redis.call('HMGET', key, 'v', 'changes', 'expires'))
  if not format then
    redis.call('ZREM', keys.uncopied, root)
  elseif (tonumber(changes) or 0) ~= copied then
    redis.call('ZADD', keys.uncopied, 'XX', whole(now), root)
  else
    -- The end of its retention, until which its idempotency key lasts.
    expires = math.min(tonumber(expires) or due or now, tonumber(gone) or math.huge)
    redis.call('HSET', key, 'copied', ARGV[2], 'expires', whole(expires))
    redis.call('HDEL', key, 'owed')
    redis.call('ZREM', keys.uncopied, root)
    redis.call('ZADD', keys.retained, whole(tonumber(leaves) or expires), root)
  end
end
