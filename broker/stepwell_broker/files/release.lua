-- Let an owner's files go, unless it is a run that exists. Safe to repeat.
-- ARGV[2..] the owner's name or '', and else a session's key
-- Returns   nothing
-- @include files/owners
if ARGV[2] ~= '' then return release_files(ARGV[2], now) end
release_session_files(ARGV[3], now)
redis.call('HDEL', ARGV[3], 'files')
