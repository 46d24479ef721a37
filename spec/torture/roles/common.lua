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

local began = journal.now()

-- Sleeps until `count` events are due, at this role's rate.
function role.pace(count)
  uv.sleep(math.max(0, math.floor(count / role.rate * 1000 - (journal.now() - began) / 1000)))
end

return role
