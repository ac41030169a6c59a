-- Record files before their bytes are written, so that none can be left behind. Safe to repeat.
-- ARGV[2..] the upload's name, for how many ms it is kept, the store's URL or '' for Redis,
--           the bytes that Redis must have room for, and for each file its id and record
-- Returns   {'ok'} | {'no memory'} | {'no info'}
-- @include files/owners
-- @include redis/health/memory
local refusal = lacks_room(tonumber(ARGV[5]))
if refusal then return refusal end
for i = 6, #ARGV, 2 do
  own_file(ARGV[2], ARGV[i], ARGV[i + 1])
  if ARGV[4] ~= '' then redis.call('HSET', keys.blob((split(ARGV[i + 1]))), 'url', ARGV[4]) end
end
release_files(ARGV[2], now + ARGV[3])
return {'ok'}
