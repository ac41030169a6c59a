-- Ask which commands the user would be refused, without running any.
-- ARGV[2..] commands, each with its arguments
-- Returns   for each: 1 if it would be refused, or else 0
local verdicts = {}
for i = 2, #ARGV do
  local words = {}
  for word in string.gmatch(ARGV[i], '%S+') do words[#words + 1] = word end
  -- It raises for a command that was renamed away.
  local is_known, is_allowed = pcall(redis.acl_check_cmd, unpack(words))
  verdicts[#verdicts + 1] = is_known and is_allowed and 0 or 1
end
return verdicts
