-- Make a database the one that has this namespace's history, unless another is. Safe to repeat.
-- ARGV[2..] the database, and the highest place in the sequence that it has for the namespace
-- Returns   nothing
redis.call('HSETNX', keys.history, 'on', 1)
redis.call('HSETNX', keys.history, 'database', ARGV[2])
if redis.call('HGET', keys.history, 'database') ~= ARGV[2] or ARGV[3] == '0' then return end
-- It may have runs that this Redis never had, and new ones must be listed ahead of those.
redis.call('HSET', keys.history, 'moved', 1)
if tonumber(ARGV[3]) > (tonumber(redis.call('GET', keys.sequence)) or 0) then
  redis.call('SET', keys.sequence, ARGV[3])
end
