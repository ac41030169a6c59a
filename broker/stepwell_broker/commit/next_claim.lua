-- A worker's commit may claim a step that it makes ready. script.py explains `NextClaim`.
-- @include leases/holding
-- @include queue/steps
local next_claim

-- By a step's place and the worker's queues. One script's commits share a count.
local counted = {}

local function count_ahead_of(place, queues)
  local name = table.concat({place.queue, place.stage, place.tenant, place.priority, place.group}, ' ')
  if not counted[name] then
    local ahead = 0
    for _, queue in ipairs(queues) do
      local waiting = redis.call('ZCARD', keys.backlog(queue))
      if waiting > 0 and queue == place.queue then waiting = count_ahead(keys.backlog(queue), place, waiting) end
      ahead = ahead + waiting + redis.call('LLEN', keys.celery_list(queue))
    end
    counted[name] = ahead
  end
  return counted[name]
end

-- The worker keeps the step only if it has another slot for each step whose turn might come first.
local function enqueue_or_claim(id, record)
  local place, wanted = place_of(record), next_claim
  if not take_seat(id, place) then return end
  if wanted and wanted.step_id == id and not (wanted.reads and has_read_enough())
    and count_ahead_of(place, wanted.queues) <= wanted.free_slots then
    take_lease(id, wanted.token, wanted.lease)
  else
    publish_or_backlog(id, record, place)
  end
end

-- It returns false unless the worker has the lease. Then, what `read_claim` gives, or else 1.
local function claimed()
  if not next_claim then return false end
  local run, step = split(next_claim.step_id)
  if read_fields(keys.run(run), {'lease:' .. step}) ~= next_claim.token then return false end
  return next_claim.reads and read_claim(next_claim.step_id, next_claim.known) or 1
end
