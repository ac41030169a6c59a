-- Add an event in the middle of a step. Safe to repeat.
-- ARGV[2..] step id, token, a mark that is new for each event, the entry's field and value
-- Returns   1, or 0 if the lease is lost
-- @include runs/following/notify
local run, step = split(ARGV[2])
local key = keys.run(run)
local holder, mark = unpack(redis.call('HMGET', key, 'lease:' .. step, 'emitted'))
if holder ~= ARGV[3] then return 0 end
if mark ~= ARGV[4] then
  redis.call('HSET', key, 'emitted', ARGV[4])
  append_entry(run, '0-*', ARGV[5], ARGV[6])
end
return 1
