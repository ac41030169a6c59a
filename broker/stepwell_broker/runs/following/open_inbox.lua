-- Make an inbox, whose first entry names no run. Safe to repeat.
-- ARGV[2..] its key, its life in ms
-- Returns   nothing
if redis.call('EXISTS', ARGV[2]) == 0 then redis.call('XADD', ARGV[2], '0-1', 'run', '') end
redis.call('PEXPIRE', ARGV[2], ARGV[3])
