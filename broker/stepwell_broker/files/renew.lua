-- Begin the idle time of an external session's files anew, unless it has a live turn.
-- ARGV[2..] the session's key, and its ttl in ms or 0
-- Returns   nothing
-- @include files/owners
local session, ttl = ARGV[2], tonumber(ARGV[3])
if redis.call('EXISTS', keys.session_turns(session)) == 1 then return end
if ttl == 0 then
  redis.call('PERSIST', session)
elseif release_session_files(session, now + ttl + 1) then
  redis.call('PEXPIREAT', session, whole(now + ttl))
end
