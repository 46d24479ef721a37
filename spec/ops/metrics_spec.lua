local command = require("spec.ops.command")
local outbox = require("outbox")
local support = require("spec.support")

local MINUTE = 60000

local function samples_of(text)
  local samples = {}
  for name, value in text:gmatch("\n(outbox_[^\n]*) (%S+)") do
    samples[name] = tonumber(value)
  end
  return samples
end

local function column(rows, field)
  local values = {}
  for index, row in ipairs(rows) do
    values[index] = row[field]
  end
  return values
end

-- A box whose clock is at the start of a minute, so that a spec stays within it.
local function open_on_the_minute(place)
  local box = place:open()
  support.advance(box, MINUTE - box:stats().now % MINUTE)
  return box
end

support.on_each_store("metrics and history", function(new_place)
  it("counts what the store holds", function()
    local box = command.with_dead_letters(new_place())
    assert(box:pause("index"))
    support.emit_many(box, 3)
    support.advance(box, 5 * MINUTE)
    local samples = samples_of(box:metrics())
    for name, value in pairs({
      pending_events = 3,
      failed_events = 2,
      delivered_events = 2,
      ['subscription_delivered_total{subscription="index"}'] = 4,
      ['subscription_paused{subscription="index"}'] = 1,
      ['subscription_paused{subscription="mail"}'] = 0,
      ['subscription_served{subscription="mail"}'] = 0,
      ['subscription_dead_letters{subscription="mail"}'] = 2,
      ['subscription_failed_attempts_total{subscription="mail"}'] = 2,
      ['subscription_pending_deliveries{subscription="mail"}'] = 3,
    }) do
      assert.equal(value, samples["outbox_" .. name], name)
    end
    assert.near(330, samples.outbox_oldest_pending_age_seconds, 30)
  end)

  it("gives work and backlog by the minute, through a pause and with no worker", function()
    local box = open_on_the_minute(new_place())
    support.collect(box, "a", "*")
    support.collect(box, "b", "*", nil, function(event)
      return event.payload.n ~= 1, outbox.permanent()
    end)
    assert(box:pause("a"))
    support.emit_many(box, 10)
    support.drain(box)
    support.advance(box, 3 * MINUTE)
    assert(box:resume("a"))
    support.drain(box)
    support.advance(box, MINUTE)
    support.emit_many(box, 4)
    assert(box:flush())
    support.advance(box, MINUTE)

    local history = box:history({ minutes = 7 })
    assert.same({ 0, 9, 0, 0, 10, 0, 0 }, column(history, "delivered"))
    assert.same({ 0, 1, 0, 0, 0, 0, 0 }, column(history, "failed"))
    assert.same({ 0, 10, 10, 10, 0, 8, 8 }, column(history, "backlog"))
    assert.equal(box:stats().now // MINUTE * MINUTE, history[7].at)
    assert.same(
      { 10, 0, 4, 4 },
      column(box:history({ minutes = 4, subscription = "a" }), "backlog")
    )
    assert.equal("not_found", select(3, box:history({ subscription = "c" })))
  end)

  it("gives a rate that fades", function()
    local box = open_on_the_minute(new_place())
    support.collect(box, "a", "*")
    support.emit_many(box, 600)
    support.drain(box)
    support.advance(box, MINUTE)
    assert.near(9, box:stats().subscriptions[1].rate, 1)
    support.advance(box, MINUTE)
    assert.equal(0, box:stats().subscriptions[1].rate)
  end)

  it("lists dead and retrying deliveries, whatever the event's others do", function()
    local box = new_place():open({ retry = { base_ms = 200000 } })
    support.collect(box, "paused", "*")
    support.collect(box, "s", "*", nil, function(event)
      return event.payload.n > 2, event.payload.n == 1 and outbox.permanent() or "later"
    end)
    assert(box:pause("paused"))
    support.emit_many(box, 3)
    box:emit("t", "a", 4, { n = 4 }, nil, { delay_ms = 100000 })
    support.drain(box)
    local function listed(status, subscription)
      return support.pluck(box:list({ status = status, subscription = subscription }).events)
    end
    assert.same({ {}, { 1 }, { 2 } }, { listed("failed"), listed("dead"), listed("retrying") })
    assert.same({ {}, { 3 } }, { listed("dead", "paused"), listed("delivered", "s") })
  end)

  it("finds delivered events behind a backlog without scanning it", function()
    local box = command.with_dead_letters(new_place())
    assert(box:pause("index"))
    support.emit_many(box, 1000)
    support.drain(box)
    local page = box:list({ status = "delivered", scan = 10 })
    assert.same({ { 3, 1 }, false }, { support.pluck(page.events), page.more })
  end)
end)

describe("metrics", function()
  local function awkward_metrics()
    local box = command.with_dead_letters(support.place())
    support.collect(box, 'a "b" \\c\né', "*")
    support.emit_many(box, 1)
    support.advance(box, 1500)
    return box:metrics()
  end

  it("escapes names", function()
    assert.matches([[_paused{subscription="a \"b\" \\c\né"} 0]], awkward_metrics(), 1, true)
  end)

  it("has every metric that the example alerts and the manual name", function()
    local text, count = awkward_metrics(), 0
    for _, path in ipairs({ "examples/prometheus/alerts.yml", "docs/operations.md" }) do
      for name in support.read_file(path):gmatch("%f[%w_]outbox_[%l_]+") do
        assert.matches("\n" .. name .. "[ {]", text)
        count = count + 1
      end
    end
    assert.is_true(count > 10)
  end)

  if support.is_installed("promtool") then
    it("passes promtool, and so do the example alerts", function()
      local path = support.scratch_dir() .. "/metrics"
      support.write_file(path, awkward_metrics())
      assert.same({ "", 0 }, { support.shell("promtool check metrics <" .. path) })
      local output, status = support.shell("promtool test rules spec/ops/alerts_test.yml")
      assert.equal(0, status, output)
    end)
  end
end)
