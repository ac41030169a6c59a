-- Read one page of several indexes as if they were one. A run that moves between them is seen once.
-- ARGV[2..] 'newest' or 'oldest' first, the score to go on from or '', how many, the indexes
-- Returns   member, score, member, score...
local newest, count = ARGV[2] == 'newest', tonumber(ARGV[4])
local from = ARGV[3] ~= '' and '(' .. ARGV[3] or (newest and '+inf' or '-inf')
local sign, ROWS_AT_ONCE = newest and -1 or 1, math.min(count, 100)

-- Move to an index's next row. Rows are fetched as they are needed: most are not on the page.
local function advance(index)
  index.at = index.at + 2
  if index.at > 2 * ROWS_AT_ONCE then
    index.rows = redis.call(newest and 'ZREVRANGEBYSCORE' or 'ZRANGEBYSCORE', index.key, from,
      newest and '-inf' or '+inf', 'WITHSCORES', 'LIMIT', index.read, ROWS_AT_ONCE)
    index.at, index.read = 2, index.read + ROWS_AT_ONCE
  end
  index.score = tonumber(index.rows[index.at])
end

local indexes, page = {}, {}
for i = 5, #ARGV do
  indexes[i - 4] = {key = ARGV[i], at = 2 * ROWS_AT_ONCE, read = 0}
  advance(indexes[i - 4])
end
for i = 1, count do
  local first
  for _, index in ipairs(indexes) do
    if index.score and (not first or sign * index.score < sign * first.score) then first = index end
  end
  if not first then break end
  page[2 * i - 1], page[2 * i] = first.rows[first.at - 1], first.score
  advance(first)
end
return page
