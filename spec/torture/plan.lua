-- What is emitted, and who should get it. An event is named by its stream, which is one box's
-- life, and its number in that stream. All else follows from those two.
local plan = { AGGREGATES = 64, STREAMS_A_PROCESS = 100 }

function plan.type_of(n)
  return n % 2000 == 10 and "rare:cursed" or n % 50 == 3 and "rare:plain" or "bulk:plain"
end

function plan.aggregate_of(stream, n)
  return stream .. "." .. n % plan.AGGREGATES
end

function plan.payload_of(stream, n)
  return { stream, n, ("x"):rep(n % 5000 == 77 and 100000 or n % 61) }
end

function plan.json_of(stream, n)
  return ('[%d,%d,"%s"]'):format(table.unpack(plan.payload_of(stream, n)))
end

-- Handlers give up on these at once.
function plan.is_doomed(n)
  return n % 1009 == 5
end

-- Handlers fail their first two attempts at these.
function plan.is_flaky(n)
  return n % 4999 == 7
end

-- The subscriptions that must get all their events. The cursed ones also go to three that never
-- finish any: one that fails, one that hangs on the network, and one that is paused.
plan.HEALTHY = {
  everything = { pattern = "*", most_lanes = 6 },
  some = { pattern = "rare:*", most_lanes = 1 },
  hook = { pattern = "rare:*" },
}

function plan.takes(subscription, n)
  return subscription == "everything" or plan.type_of(n) ~= "bulk:plain"
end

function plan.status_of(n)
  return plan.type_of(n) == "rare:cursed" and "pending"
    or plan.is_doomed(n) and "failed"
    or "delivered"
end

return plan
