-- Begin an erasure, or join the one that is under way. From here on its submits are refused.
-- ARGV[2..] its key, that of its report, an id for it, JSON of whose it is, the actor, in how many ms
--           a dispatcher is to take over, the act
-- Returns   the id of the one that is under way | 'newer'
-- @include audit/acts
local key = ARGV[2]
if is_newer(redis.call('HGET', key, 'v')) then return 'newer' end
if redis.call('HSETNX', key, 'id', ARGV[4]) == 1 then
  redis.call('HSET', key, 'v', FORMAT, 'whose', ARGV[5], 'actor', ARGV[6], 'began', whole(now))
end
redis.call('PERSIST', ARGV[3])
redis.call('ZADD', keys.erasures, whole(now + ARGV[7]), key)
note_act(ARGV[8])
return redis.call('HGET', key, 'id')
