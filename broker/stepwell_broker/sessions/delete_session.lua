-- Delete a session that has no live turn.
-- ARGV[2..] its key and its index
-- Returns   1 deleted | 0 there was none | 'newer' | the id of its live turn
-- @include files/owners
-- @include sessions/recent
local session, index = ARGV[2], ARGV[3]
if is_newer(redis.call('HGET', session, 'v')) then return 'newer' end
local turn = redis.call('LINDEX', keys.session_turns(session), 0)
if turn then return turn end
release_session_files(session, now)
redis.call('DEL', keys.last_turn(session))
redis.call('ZREM', index, session)
remove_from_recent(session)
redis.call('ZREM', keys.idle_sessions, index .. ' ' .. session)
return math.min(1, redis.call('UNLINK', session, keys.session_messages(session)))
