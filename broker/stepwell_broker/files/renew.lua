-- Begin the idle time of an external session's files anew, unless it has a live turn.
-- ARGV[2..] the session's key, and its ttl in ms or 0
-- Returns   nothing
-- @include files/owners
local session, ttl = ARGV[2], tonumber(ARGV[3])
if redis.call('EXISTS', keys.session_turns(session)) == 1 then return end
if ttl == 0 then redis.call('PERSIST', session) else expire_session_files(session, ttl) end
