-- Run commands, as one, that Redis has refused for lack of memory.
-- ARGV[2..] for each: how many words it has, and its words
-- Returns   their replies
local replies, at = {}, 2
while at <= #ARGV do
  local last = at + ARGV[at]
  replies[#replies + 1] = redis.call(unpack(ARGV, at + 1, last))
  at = last + 1
end
return replies
