-- Reading a list of messages a slice at a time, since it may hold any number of any size.
local SLICE_BYTES, SLICE_ITEMS = 512 * 1024, 1000

-- It returns the items from `start` on, and whether any are left before `stop`.
local function read_slice(list, start, stop)
  local items, bytes, at_once = {}, 0, 1
  stop = math.min(stop or math.huge, redis.call('LLEN', list))
  while start < stop and bytes < SLICE_BYTES and #items < SLICE_ITEMS do
    local last, before = math.min(start + at_once, stop) - 1, bytes
    for _, item in ipairs(redis.call('LRANGE', list, start, last)) do
      items[#items + 1], bytes = item, bytes + #item
    end
    -- Sizes are known only once read, so several are asked for only after small ones.
    start, at_once = last + 1, bytes - before < SLICE_BYTES / 8 and 4 or 1
  end
  return items, start < stop
end
