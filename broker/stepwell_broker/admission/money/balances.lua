-- Read accounts as they stand in their current periods.
-- ARGV[2..] their keys
-- Returns   for each: {format, or 0 if there is no such account; limit; period; spent; reserved}
-- @include admission/money/accounts
local balances = {}
for i = 2, #ARGV do
  local money = read_account(ARGV[i])
  balances[i - 1] =
    {tonumber(money.format) or 0, money.limit, money.period, money.spent, money.reserved}
end
return balances
