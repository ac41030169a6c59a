-- Read what accounts have spent in their current periods.
-- ARGV[2..] their keys
-- Returns   for each: {limit, spent}
local balances = {}
for i = 2, #ARGV do
  local money = read_account(ARGV[i])
  balances[i - 1] = {money.limit, money.spent}
end
return balances
