-- Publish the steps whose turn it is, for a worker that pops them with its next command.
-- ARGV[2..] its free slots, and its queues in the order in which it pops them
-- Returns   nil
-- @include queue/steps
local MOST_LOOKED_AT = 200

local function feed(queue, wanted)
  local backlog, published = keys.backlog(queue), 0
  for _ = 1, MOST_LOOKED_AT do
    local id = published < wanted and next_in_line(backlog)
    if not id then break end
    write_score(backlog, id, false)
    local record = record_of(id)
    -- Its tenant may have been given a `max_running` while it waited.
    if record and take_seat(id, place_of(record)) then
      publish(id, record)
      published = published + 1
    end
  end
  return published > 0
end

local is_fed = false
for i = 3, #ARGV do
  local queue = ARGV[i]
  is_fed = is_fed or redis.call('EXISTS', keys.celery_list(queue)) == 1 or feed(queue, tonumber(ARGV[2]))
  if redis.call('EXISTS', keys.backlog(queue)) == 1 then ring(queue) else redis.call('DEL', keys.bell(queue)) end
end
