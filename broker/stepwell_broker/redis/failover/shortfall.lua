-- Note how many replicas follow this master.
-- ARGV[2..] how many do, how many should
-- Returns   for how many ms some have been missing, with no further loss
local live, wanted = tonumber(ARGV[2]), tonumber(ARGV[3])
local LONGEST_GAP = 3000
if live >= wanted then
  redis.call('DEL', keys.shortfall)
  return 0
end
local noted = redis.call('HMGET', keys.shortfall, 'since', 'seen', 'live')
local since, seen, before = tonumber(noted[1]), tonumber(noted[2]), tonumber(noted[3])
-- While nobody looked a replica may have come back, and its new absence may be a promotion.
if not since or now - seen > LONGEST_GAP or live < before then since = now end
if since == now or live ~= before or now - seen > LONGEST_GAP / 6 then
  redis.call('HSET', keys.shortfall, 'since', whole(since), 'seen', whole(now), 'live', live)
end
return now - since
