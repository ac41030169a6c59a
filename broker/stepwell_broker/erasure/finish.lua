-- End an erasure, which deletes the last mention of whose it was. Safe to repeat.
-- ARGV[2..] its key, that of its report, its id, and for how many seconds the report is kept
-- Returns   nothing
if redis.call('HGET', ARGV[2], 'id') ~= ARGV[4] then return end
redis.call('UNLINK', ARGV[2])
redis.call('ZREM', keys.erasures, ARGV[2])
redis.call('EXPIRE', ARGV[3], ARGV[5])
