-- Read one slice of a list of messages.
-- ARGV[2..] the list, the index to start at, and the one to stop before or ''
-- Returns   {the items, 1 if there are more}
-- @include redis/slices
local items, more = read_slice(ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]))
return {items, more and 1 or 0}
