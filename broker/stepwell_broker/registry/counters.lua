-- By field, what the script's commits add. Lua's numbers are exact only up to LARGEST_SUM.
local counts, LARGEST_SUM = {}, 2 ^ 52

-- A counter that would overflow must not stop a commit half way, hence pcall.
local function add_to_counter(field, amount) redis.pcall('HINCRBY', keys.counters, field, amount) end

local function add_counts()
  for field, sum in pairs(counts) do add_to_counter(field, whole(sum)) end
end

function writes.count(_, series, amounts)
  for measure, amount in pairs(amounts) do
    local field = measure .. ' ' .. series
    local sum = (counts[field] or 0) + amount
    if sum < LARGEST_SUM then counts[field] = sum else add_to_counter(field, amount) end
  end
  at_the_end[add_counts] = true
end
