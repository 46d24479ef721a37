-- Writes rows and their events in transactions, of which some roll back, in whole or in part.
local databases = require("spec.torture.databases")
local journal = require("spec.torture.journal")
local plan = require("spec.torture.plan")
local role = require("spec.torture.roles.common")
local uv = require("luv")

local stream, n = role.number * plan.STREAMS_A_PROCESS, 0
local note = journal.open(role.journals, "host", stream)
local box = role.open()
note("began %d", journal.now())

local function write(host)
  n = n + 1
  host.insert(stream, n)
  local last_id = host.last_insert_id()
  note("emitted %d %s", n, role.emit(box, stream, n, { transaction = host.db }))
  if host.last_insert_id() ~= last_id then
    note("harmed emit changed its last insert id")
  end
end

-- Returns its first event, or false to roll back. MongoDB may call it again after a conflict.
local function work(host, keeps)
  local first = n + 1
  for _ = 1, math.random(3) do
    write(host)
  end
  if host.has_savepoints and math.random(8) == 1 then
    local undone, message = host.db:transaction(work, host, false)
    assert(undone == false, message)
  end
  uv.sleep(math.random(100) == 1 and 100 or 0) -- a late commit
  if not keeps then
    note("rolled_back %d %d", first, n)
  end
  return keeps and first
end

local well_at -- when its connection last worked

local function transact_until_failure()
  local host <close> = databases[role.store].attach(role, box)
  while true do
    local began = journal.now()
    local first, message = host.db:transaction(work, host, math.random(5) > 1)
    assert(first ~= nil, message)
    if first then
      note("committed %d %d", first, n)
    end
    well_at = began
    role.pace(n)
  end
end

while true do
  well_at = journal.now()
  local _, message = pcall(transact_until_failure)
  note("failed %d %d %s", well_at, journal.now(), journal.one_line(message))
  uv.sleep(50)
end
