-- Look for a text in a slice of a list.
-- ARGV[2..] the list's key, the text, the index to begin at
-- Returns   'found' | the index to go on from | nil at the end
-- @include redis/slices
local slice, more = read_slice(ARGV[2], tonumber(ARGV[4]))
for _, message in ipairs(slice) do
  if string.find(message, ARGV[3], 1, true) then return 'found' end
end
return more and ARGV[4] + #slice
