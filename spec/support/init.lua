-- What the specs share. All that it hands out is cleaned up after each spec.
local support = require("spec.support.basics")
require("spec.support.place")
require("spec.support.process")

-- SQLite, and each server whose URL is in the environment.
support.stores = { "sqlite" }
for _, name in ipairs({ "postgres", "mariadb", "mongodb" }) do
  local variable = "OUTBOX_TEST_" .. name:upper()
  if os.getenv(variable) then
    table.insert(support.stores, name)
  else
    table.insert(support.skipped, ("%s, since %s is not set"):format(name, variable))
  end
end

-- Calls `define(new_place, store_name)` in a block tagged with each store's name.
function support.on_each_store(title, define)
  for _, name in ipairs(support.stores) do
    require("busted").describe(("%s on #%s"):format(title, name), function()
      define(function()
        return support.place(name)
      end, name)
    end)
  end
end

-- Subscribes a handler that collects its events, and then does what `handler` does.
function support.collect(box, name, patterns, options, handler)
  local events = {}
  assert(box:subscribe(name, patterns, function(event)
    events[#events + 1] = event
    if handler then
      return handler(event)
    end
  end, options))
  return events
end

-- One field of each event's payload.
function support.pluck(events, field)
  local values = {}
  for index, event in ipairs(events) do
    values[index] = event.payload[field or "n"]
  end
  return values
end

function support.range(first, last)
  local numbers = {}
  for number = first, last do
    numbers[#numbers + 1] = number
  end
  return numbers
end

-- Emits { n = 1 } to { n = count }, each on an aggregate of its own unless one is given.
function support.emit_many(box, count, aggregate_id)
  local ids = {}
  for n = 1, count do
    ids[n] = box:emit("entry:create", "entry", aggregate_id or n, { n = n })
  end
  return ids
end

-- Makes every delivery that is due, and returns the totals.
function support.drain(box)
  local totals = { delivered = 0, failed = 0 }
  repeat
    local result = assert(box:process_batch(100000))
    totals.delivered = totals.delivered + result.delivered
    totals.failed = totals.failed + result.failed
  until result.processed == 0
  return totals
end

function support.await_drained(box)
  support.wait_for("the backlog to drain", function()
    return box:pending_count() == 0
  end)
end

function support.advance(box, ms)
  box._core:move_clock(ms)
  box._core:reconsider()
end

return support
