-- Give back a permit, and wake the steps that wait for one. Safe to repeat.
-- ARGV[2..] rate limit, permit
-- Returns   now
-- @include admission/providers/rate_limits
redis.call('ZREM', keys.permits(ARGV[2]), ARGV[3])
wake(ARGV[2])
return now
