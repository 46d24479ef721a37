-- What every role starts with. Its one argument is its settings, as JSON.
local journal = require("spec.torture.journal")
local outbox = require("outbox")
local plan = require("spec.torture.plan")
local uv = require("luv")

local role = outbox.decode(arg[1])
math.randomseed(role.seed, role.number)
if role.plant then
  require("spec.torture.plants")(role)
end

-- The store may be out of reach for a while.
function role.insist(call, ...)
  while true do
    local result, message, code = call(...)
    if result then
      return result
    end
    io.stderr:write(("%s: %s\n"):format(code, message))
    uv.sleep(50)
  end
end

function role.open(log)
  return role.insist(outbox.open, role.url, {
    spool_dir = role.spool_dir,
    lease_ms = 600,
    allow_networks = "127.0.0.1",
    log = log,
  })
end

function role.emit(box, stream, n, options)
  local aggregate, payload = plan.aggregate_of(stream, n), plan.payload_of(stream, n)
  return box:emit(plan.type_of(n), "thing", aggregate, payload, nil, options)
end

local paced_count, paced_at = 0, journal.now()

-- Sleeps until `count` events are due at this role's rate, and for as long as the driver asks.
function role.pace(count)
  local due_at = paced_at + (count - paced_count) * 1000000 // role.rate
  uv.sleep(math.max(due_at - journal.now(), 0) // 1000)
  while uv.fs_stat(role.hold_file) do
    uv.sleep(20)
  end
  paced_count, paced_at = count, journal.now()
end

return role
