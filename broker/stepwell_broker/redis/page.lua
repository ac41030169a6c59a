-- Read one page of several indexes as if they were one. A run that moves between them is seen once.
-- ARGV[2..] 'newest' or 'oldest' first, the score to go on from or '', how many, the indexes
-- Returns   member, score, member, score...
local newest, count, found = ARGV[2] == 'newest', tonumber(ARGV[4]), {}
local from = ARGV[3] ~= '' and '(' .. ARGV[3] or (newest and '+inf' or '-inf')
for i = 5, #ARGV do
  local rows = redis.call(newest and 'ZREVRANGEBYSCORE' or 'ZRANGEBYSCORE', ARGV[i], from,
    newest and '-inf' or '+inf', 'WITHSCORES', 'LIMIT', 0, count)
  for row = 1, #rows, 2 do found[#found + 1] = {rows[row], tonumber(rows[row + 1])} end
end
local sign = newest and -1 or 1
table.sort(found, function(a, b) return sign * a[2] < sign * b[2] end)
local page = {}
for i = 1, math.min(count, #found) do
  page[2 * i - 1], page[2 * i] = found[i][1], found[i][2]
end
return page
