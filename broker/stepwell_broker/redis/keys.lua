-- The keys that scripts name by themselves. keys.py explains each, and a test compares the two.
-- A key that holds users' text is given to the script whole. ARGV[1] is the namespace's prefix.
local prefix = ARGV[1]
local keys = {
  acts = prefix .. 'acts',
  batches = prefix .. 'batches',
  budgets = prefix .. 'budgets',
  counters = prefix .. 'tallies',
  delayed = prefix .. 'delayed',
  dispatcher = prefix .. 'dispatcher',
  due_schedules = prefix .. 'due-schedules',
  erasures = prefix .. 'erasures',
  file_owners = prefix .. 'file-owners',
  history = prefix .. 'history',
  idle_sessions = prefix .. 'idle-sessions',
  labelling = prefix .. 'labelling',
  lanes = prefix .. 'lanes',
  leases = prefix .. 'leases',
  leaving_history = prefix .. 'leaving-history',
  recent_sessions = prefix .. 'recent-sessions',
  resend_marks = prefix .. 'resend-marks',
  retained = prefix .. 'retained',
  schedules = prefix .. 'schedules',
  sequence = prefix .. 'sequence',
  shortfall = prefix .. 'shortfall',
  tenants = prefix .. 'tenants',
  timers = prefix .. 'timers',
  uncopied = prefix .. 'uncopied',
  unowned_blobs = prefix .. 'unowned-blobs',
  waitlists = prefix .. 'waitlists',
}
function keys.run(run) return prefix .. 'run:' .. run end
function keys.transcript(run) return prefix .. 'run:' .. run .. ':messages' end
function keys.events(run) return prefix .. 'run:' .. run .. ':events' end
function keys.watchers(run) return prefix .. 'run:' .. run .. ':watchers' end
function keys.tree(run) return prefix .. 'run:' .. run .. ':tree' end
function keys.branches(run) return prefix .. 'run:' .. run .. ':branches' end
function keys.forks(run) return prefix .. 'label:fork:' .. run end
function keys.files(owner) return prefix .. 'files:' .. owner end
function keys.blob(blob) return prefix .. 'blob:' .. blob end
function keys.runs(status, agent)
  return prefix .. 'runs:' .. status .. (agent and ':' .. agent or '')
end
function keys.tenant(part) return prefix .. 'tenant:' .. part end
function keys.lane(lane) return prefix .. 'lane:' .. lane end
function keys.backlog(queue) return prefix .. 'backlog:' .. queue end
function keys.bell(queue) return prefix .. 'bell:' .. queue end
function keys.line(owner) return owner .. ':line' end
function keys.seats(tenant) return tenant .. ':seats' end
function keys.celery_list(lane) return prefix .. 'celery:' .. lane end
function keys.kept_notifications(topic) return topic .. ':kept' end
function keys.notification(id) return prefix .. 'notification:' .. id end
function keys.schedule_runs(schedule) return schedule .. ':runs' end
function keys.budget_schedules(budget) return budget .. ':schedules' end
function keys.budget_tenants(budget) return budget .. ':tenants' end
function keys.tenant_totals(tenant) return tenant .. ':totals' end
function keys.tenant_runs(tenant, status) return tenant .. ':runs:' .. status end
function keys.tenant_queued_since(tenant) return tenant .. ':queued-since' end
function keys.tenant_batches(tenant) return tenant .. ':batches' end
function keys.tenant_sessions(tenant) return tenant .. ':recent-sessions' end
function keys.spent(budget) return budget .. ':spent' end
function keys.session_messages(session) return session .. ':messages' end
function keys.session_turns(session) return session .. ':turns' end
function keys.last_turn(session) return session .. ':last' end
function keys.permits(rate_limit) return rate_limit .. ':slots' end
function keys.recent_calls(rate_limit) return rate_limit .. ':starts' end
function keys.recent_tokens(rate_limit) return rate_limit .. ':tokens' end
function keys.waiters(waitlist) return waitlist .. ':waiting' end
function keys.woken(waitlist) return waitlist .. ':woken' end
