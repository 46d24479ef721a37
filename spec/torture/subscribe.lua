-- Registers the plan's subscriptions. Returns true, or the first failure.
local plan = require("spec.torture.plan")

local EAGER = { attempts = 1000000, base_ms = 2, cap_ms = 100 }
local PATIENT = { attempts = 1000000, base_ms = 5000, cap_ms = 300000 }

local function handler(box, name, pattern, options, handle)
  return box:subscribe(name, pattern, function(event)
    return handle(name, event)
  end, options)
end

local function webhook(box, name, pattern, options, url)
  options.events, options.url = pattern, url .. "/" .. name
  return box:webhook(name, options)
end

local function refuse()
  return false
end

-- Each caller may want another number of lanes, so the definition changes under the workers.
return function(box, receiver_url, handle)
  local list = {
    { handler, "failing", "rare:cursed", { retry = PATIENT }, refuse },
    { webhook, "hanging", "rare:cursed", { retry = PATIENT, timeout_ms = 100 }, receiver_url },
    { handler, "paused", "rare:cursed", {}, handle },
  }
  for name, wanted in pairs(plan.HEALTHY) do
    local lanes = wanted.most_lanes and math.random(wanted.most_lanes)
    list[#list + 1] = lanes
        and { handler, name, wanted.pattern, { retry = EAGER, lanes = lanes }, handle }
      or { webhook, name, wanted.pattern, { retry = EAGER, timeout_ms = 1000 }, receiver_url }
  end
  for _, entry in ipairs(list) do
    local stored, message, code = entry[1](box, table.unpack(entry, 2))
    if not stored then
      return nil, message, code
    end
  end
  return true
end
