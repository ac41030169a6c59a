-- Label runs that were stored without their labels, and note how far that has got. Safe to repeat.
-- ARGV[2..] the place in the sequence up to which it is now done, JSON of [run, its labels' indexes]
-- Returns   nothing
-- @include runs/records
for _, one in ipairs(cjson.decode(ARGV[3])) do label_run(one[1], one[2]) end
if tonumber(ARGV[2]) > (tonumber(redis.call('HGET', keys.labelling, 'through')) or 0) then
  redis.call('HSET', keys.labelling, 'through', ARGV[2])
end
