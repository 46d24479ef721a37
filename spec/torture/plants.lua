-- Faults to plant in a run, one for each promise, to show that the checker finds them. Each
-- changes the methods of boxes in the tortured processes.
local Box = require("outbox.box")
local plan = require("spec.torture.plan")
local uv = require("luv")

local function around(method, wrapper)
  local real = Box[method]
  Box[method] = function(...)
    return wrapper(real, ...)
  end
end

-- `times(n)` says how often the healthy handlers are called for one delivery.
local function miscall(times)
  around("subscribe", function(subscribe, box, name, patterns, handler, options)
    return subscribe(box, name, patterns, function(event)
      local result = true
      for _ = 1, plan.HEALTHY[name] and times(event.payload[2]) or 1 do
        result = handler(event)
      end
      return result
    end, options)
  end)
end

local plants = {}

function plants.lose()
  around("emit", function(emit, box, type, aggregate_type, id, payload, tenant, options)
    if not options and payload[2] % 100 == 20 then
      return "00000000-0000-7000-8000-000000000000"
    end
    return emit(box, type, aggregate_type, id, payload, tenant, options)
  end)
end

function plants.escape()
  around("emit", function(emit, box, type, aggregate_type, id, payload)
    return emit(box, type, aggregate_type, id, payload)
  end)
end

function plants.skip()
  miscall(function(n)
    return n % 100 == 30 and 0 or 1
  end)
end

function plants.twice()
  miscall(function(n)
    return n % 100 == 40 and 2 or 1
  end)
end

function plants.disorder()
  around("webhook", function(webhook, box, name, options)
    options.ordered = false
    return webhook(box, name, options)
  end)
  around("subscribe", function(subscribe, box, name, patterns, handler, options)
    options.ordered = false
    options.retry = { attempts = 1000000, base_ms = 1000 } -- so a failure is sure to be overtaken
    return subscribe(box, name, patterns, handler, options)
  end)
end

function plants.couple()
  miscall(function(n)
    return plan.type_of(n) == "rare:cursed" and 0 or 1
  end)
end

function plants.exit()
  around("emit", function(emit, box, type, aggregate_type, id, payload, ...)
    if payload[2] == 300 then
      uv.kill(uv.os_getpid(), "sigterm")
    end
    return emit(box, type, aggregate_type, id, payload, ...)
  end)
end

return function(role)
  for name in role.plant:gmatch("[^,]+") do
    assert(plants[name], "there is no such plant")()
  end
end
