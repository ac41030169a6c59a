-- Add whole turns to a session that has no live one. Safe to repeat.
-- ARGV[2..] JSON of the session, its ttl in ms or 0, an id for this request, the messages
-- Returns   {'ok'} | {'newer'} | {'live', run} | {'no memory'} | {'no info'}
-- @include redis/health/memory
-- @include sessions/turns
local session = cjson.decode(ARGV[2])
local format, last_added = unpack(redis.call('HMGET', session.key, 'v', 'last_added'))
if is_newer(format) then return {'newer'} end
if last_added == ARGV[4] then return {'ok'} end
local turn = redis.call('LINDEX', keys.session_turns(session.key), 0)
if turn then return {'live', turn} end
local refusal = lacks_room(0)
if refusal then return refusal end

open_session(session, redis.call('INCR', keys.sequence))
redis.call('RPUSH', keys.session_messages(session.key), unpack(ARGV, 5))
redis.call('HSET', session.key, 'updated', whole(now), 'last_added', ARGV[4])
redis.call('DEL', keys.last_turn(session.key))
if ARGV[3] ~= '0' then start_idle_time(session.key, session.index, tonumber(ARGV[3])) end
return {'ok'}
