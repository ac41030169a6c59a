-- A topic has waits or kept notifications, never both. A wait is "run step id expiry".
-- @include runs/signals

-- The signal takes the place of the wait's timer, so that the wait can't expire as well.
local function hand_over(waiter, data, due)
  local run, step, id = string.match(waiter, '^(%S+) (%S+) (%S+)')
  local signal = '{"type":"Notified","step":"' .. step .. '","wait_id":"' .. id .. '","data":'
  send_signal(run, id, signal .. data .. '}', whole(due))
  return run, id
end

function writes.join_topic(_, topic, waiter, began)
  local kept, expiry = keys.kept_notifications(topic), tonumber(string.match(waiter, '%d+$'))
  while true do
    local id = redis.call('LINDEX', kept, 0)
    if not id then break end
    local came, data = split(redis.call('GET', keys.notification(id)) or '')
    -- The wait was over by then, so its timer is due.
    if came and tonumber(came) > expiry then return end
    redis.call('LPOP', kept)
    if came then
      redis.call('DEL', keys.notification(id))
      return hand_over(waiter, data, now)
    end
  end
  redis.call('ZADD', topic, began, waiter)
end

function writes.leave_topic(_, topic, waiter) redis.call('ZREM', topic, waiter) end
