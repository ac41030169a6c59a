-- Give back a provider's slot. Safe to repeat.
-- ARGV[2..] gate, slot
-- Returns   {now, sent}
redis.call('ZREM', ARGV[2] .. ':slots', ARGV[3])
wake(ARGV[2])
return {now, sent}
