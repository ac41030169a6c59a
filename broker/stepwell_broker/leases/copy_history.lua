-- Add messages to the transcript of a run that is taking over another's. Safe to repeat.
-- ARGV[2..] step id, token, the index of the first message, the messages
-- Returns   1, or 0 if the lease is lost
local run, step = split(ARGV[2])
if redis.call('HGET', keys.run(run), 'lease:' .. step) ~= ARGV[3] then return 0 end
local transcript = keys.transcript(run)
-- An earlier try at the step may have copied others.
if ARGV[4] == '0' then redis.call('UNLINK', transcript) end
if redis.call('LLEN', transcript) == tonumber(ARGV[4]) then
  redis.call('RPUSH', transcript, unpack(ARGV, 5))
end
return 1
