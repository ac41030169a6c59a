-- Steps that are ready. One that finds its queue empty is published at once. Otherwise it joins the
-- queue's backlog, from which feed.lua publishes as many as a worker has free slots. So the order is
-- decided when a slot is free, and Celery's list stays short.
-- @include admission/lines
-- @include admission/seats
local MOST_SEATED = 200

-- Version 2 of Celery's protocol, in Kombu's envelope.
local MESSAGE = '{"body":"[[\\"%s\\",\\"%s\\",%d],{},{}]","content-encoding":"utf-8",'
  .. '"content-type":"application/json","headers":{"lang":"py","task":"stepwell.step","id":"%s",'
  .. '"shadow":%s,"root_id":"%s","parent_id":%s,"argsrepr":"(%s)","kwargsrepr":"{}"},"properties":'
  .. '{"delivery_info":{"exchange":"","routing_key":"%s"},"delivery_tag":"%s@%d","priority":0}}'

-- A queue's lane has the steps that were published. Only those can be claimed.
local function lane_of(record) return string.match(record, '^[^%s:]+') end

local function record_of(id)
  local run, step = split(id)
  return (read_fields(keys.run(run), {'step:' .. step}))
end

local function publish(id, record)
  local queue, parent, root, label = string.match(record, '^([^%s:]+)%S* (%S*) (%S+) ([^\t]*)')
  parent = parent == '' and 'null' or '"' .. parent .. '"'
  write_score(keys.lane(queue), id, now)
  redis.call('LPUSH', keys.celery_list(queue), string.format(
    MESSAGE, id, queue, now, id, cjson.encode(label), root, parent, id, queue, id, now))
end

-- It wakes one worker that waits for messages, which then asks to be fed.
local function ring(queue)
  if redis.call('EXISTS', keys.bell(queue)) == 0 then redis.call('LPUSH', keys.bell(queue), 1) end
end

local function join_backlog(id, place, since)
  write_score(keys.backlog(place.queue), id, since or now)
  join_line(keys.backlog(place.queue), id, place, order_of(place, since and since * 1000))
end

-- No worker has taken the last step that was published, and it may not be the one whose turn it is.
local function take_back(queue)
  local messages = redis.call('LRANGE', keys.celery_list(queue), 0, 1)
  local id = #messages == 1 and string.match(messages[1], '^{"body":"%[%[\\"(run_%x+:[%w_-]+)\\"')
  local since = id and redis.call('ZSCORE', keys.lane(queue), id)
  local record = since and record_of(id)
  if not record then return end
  redis.call('DEL', keys.celery_list(queue))
  redis.call('ZREM', keys.lane(queue), id)
  join_backlog(id, place_of(record), tonumber(since))
end

local function publish_or_backlog(id, record, place)
  local queue = place.queue
  if not was_just_added_to(keys.backlog(queue)) and redis.call('EXISTS', keys.backlog(queue)) == 0 then
    redis.call('ZADD', keys.lanes, 'NX', 0, queue)
    if redis.call('EXISTS', keys.celery_list(queue)) == 0 then return publish(id, record) end
    take_back(queue)
    ring(queue)
  end
  join_backlog(id, place)
end

local function enqueue(id, record)
  local place = place_of(record)
  if take_seat(id, place) then publish_or_backlog(id, record, place) end
end

local function enqueue_stored(id)
  local record = record_of(id)
  if record then enqueue(id, record) end
end

-- Take a step that has no lease out of wherever `enqueue` put it.
local function dequeue(id, record)
  local place = place_of(record)
  if redis.call('ZREM', keys.lane(place.queue), id) == 1 then return end
  if redis.call('ZREM', keys.backlog(place.queue), id) == 1 then
    leave_line(keys.backlog(place.queue), id, place)
  elseif place.tenant ~= '' then
    leave_line(seats_of(place.tenant), id, place)
  end
end

-- It returns how many steps it has seated. The dispatcher goes on after MOST_SEATED.
local function fill_seats(tenant)
  for seated = 0, MOST_SEATED - 1 do
    local id = next_seated(tenant)
    if not id then return seated end
    local record = record_of(id)
    if record then publish_or_backlog(id, record, place_of(record)) end
  end
  redis.call('ZADD', keys.waitlists, now, keys.tenant(tenant))
  return MOST_SEATED
end

local function free_vacated_seats()
  for run, tenant in pairs(vacated) do
    if tonumber(redis.call('HGET', seats_of(tenant), run)) <= 0 then
      redis.call('HDEL', seats_of(tenant), run)
      fill_seats(tenant)
    end
    vacated[run] = nil
  end
end
