-- Store a piece of a blob, unless the blob has been let go. Safe to repeat.
-- ARGV[2..] the blob, the piece's number and its bytes
-- Returns   1 stored | 0 gone
if redis.call('EXISTS', keys.blob(ARGV[2])) == 0 then return 0 end
redis.call('HSET', keys.blob(ARGV[2]), ARGV[3], ARGV[4])
return 1
