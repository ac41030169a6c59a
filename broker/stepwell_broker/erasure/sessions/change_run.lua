-- Change some of a run's messages and fields.
-- ARGV[2..] the run, the revision that was read, JSON of the fields that it must lack, JSON of
--           [field, its value or '' to delete it] for each, and the changes: see lists.lua
-- Returns   1 | 0 if it is no longer as it was read
-- @include erasure/sessions/lists
local key = keys.run(ARGV[2])
if redis.call('HGET', key, 'rev') ~= ARGV[3] then return 0 end
for _, field in ipairs(cjson.decode(ARGV[4])) do
  if redis.call('HEXISTS', key, field) == 1 then return 0 end
end
if not change_messages(keys.transcript(ARGV[2]), 6) then return 0 end
for _, pair in ipairs(cjson.decode(ARGV[5])) do
  if pair[2] == '' then redis.call('HDEL', key, pair[1]) else redis.call('HSET', key, unpack(pair)) end
end
return 1
