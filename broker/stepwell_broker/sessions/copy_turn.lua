-- Add the next slice of a long turn's messages to its session. Safe to repeat, and to repeat late.
-- Until the turn ends, `copying_at` says where it begins, and readers stop there.
-- ARGV[2..] the session's key, the run, how many of the last messages it replaces
-- Returns   1 if there is more to copy
-- @include redis/slices
local session, run = ARGV[2], ARGV[3]
if redis.call('LINDEX', keys.session_turns(session), 0) ~= run then return 0 end
local messages = keys.session_messages(session)
if ARGV[4] ~= '0' and redis.call('HEXISTS', session, 'copying_at') == 0 then
  redis.call('RPOP', messages, ARGV[4])
end
local count = redis.call('LLEN', messages)
redis.call('HSETNX', session, 'copying_at', count)
local copied = count - redis.call('HGET', session, 'copying_at')
local slice, more = read_slice(keys.transcript(run), copied)
if #slice > 0 then redis.call('RPUSH', messages, unpack(slice)) end
raise_format(session)
redis.call('HSET', session, 'updated', whole(now))
return more and 1 or 0
