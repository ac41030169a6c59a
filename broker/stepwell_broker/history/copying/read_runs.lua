-- Read the first of some runs: as many as make a slice. A long one is only begun.
-- ARGV[2..] their ids
-- Returns   for each: {its fields, or nil if they are many; its first messages; its first entries;
--           1 if that is all of it}
-- @include redis/slices
local MOST_FIELDS, MOST_ENTRIES = 200, 200
local runs, bytes, items = {}, 0, 0
for i = 2, #ARGV do
  local key = keys.run(ARGV[i])
  local fields = redis.call('HLEN', key) <= MOST_FIELDS and redis.call('HGETALL', key)
  local messages, more = read_slice(keys.transcript(ARGV[i]), 0)
  local entries = redis.call('XRANGE', keys.events(ARGV[i]), '-', '+', 'COUNT', MOST_ENTRIES)
  for _, value in ipairs(fields or {}) do bytes = bytes + #value end
  for _, message in ipairs(messages) do bytes = bytes + #message end
  for _, entry in ipairs(entries) do bytes = bytes + #entry[2][2] end
  items = items + #messages + #entries
  local is_all = fields and not more and #entries < MOST_ENTRIES
  runs[#runs + 1] = {fields, messages, entries, is_all and 1 or 0}
  if not is_all or bytes > 2 * SLICE_BYTES or items > 3000 then break end
end
return runs
