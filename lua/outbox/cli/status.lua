--- The whole store at a glance: `status`, `metrics` and `report`.
local arguments = require("outbox.cli.arguments")
local display = require("outbox.display")
local exit = require("outbox.cli.exit")
local outbox = require("outbox")
local terminal = require("outbox.cli.terminal")

local HEADINGS =
  { "SUBSCRIPTION", "STATE", ">BACKLOG", ">WAITING", ">OLDEST", ">RATE", ">DEAD", "LAST SERVED" }

---@param stats outbox.Stats
local function write_totals(stats)
  local oldest, dead = stats.oldest_pending_at, 0
  for _, entry in ipairs(stats.subscriptions) do
    dead = dead + entry.failed
  end
  terminal.line(
    { display.count(stats.pending) .. " pending", style = "bold" },
    oldest and (" (the oldest for %s)"):format(display.span(stats.now - oldest)) or "",
    ", ",
    { display.count(stats.failed) .. " failed", style = stats.failed > 0 and "red" or "bold" },
    ", ",
    { display.count(stats.delivered) .. " delivered", style = "bold" },
    { dead > 0 and "; " .. display.counted(dead, "dead letter") or "", style = "red" }
  )
  if stats.buffered + stats.intake > 0 then
    local message = "Not in the log yet: %s in spools, %s in the intake table."
    terminal.line(message:format(display.count(stats.buffered), display.count(stats.intake)))
  end
end

---@param entry outbox.SubscriptionStats
---@param now integer
---@return outbox.cli.Cell[]
local function row_of(entry, now)
  return {
    entry.name,
    terminal.badge(entry.state),
    display.count(entry.pending),
    display.count(entry.retrying),
    entry.oldest_pending_at and display.span(now - entry.oldest_pending_at) or "-",
    display.rate(entry.rate),
    { display.count(entry.failed), style = entry.failed > 0 and "red" or "plain" },
    display.ago(entry.served_at, now),
  }
end

---@param stats outbox.Stats
local function write_subscriptions(stats)
  local rows, remarks = {}, {}
  for index, entry in ipairs(stats.subscriptions) do
    rows[index] = row_of(entry, stats.now)
    local trouble = display.trouble(entry, stats.now)
    remarks[#remarks + 1] = trouble and ("%s: %s"):format(entry.name, trouble)
  end
  terminal.columns(rows, HEADINGS)
  if remarks[1] then
    terminal.line()
    for _, remark in ipairs(remarks) do
      terminal.line({ "! ", style = "red" }, remark)
    end
    terminal.line("`outbox doctor` says what to do.")
  end
end

local function status(args)
  local box <close> = arguments.open(args)
  local stats = exit.unless(box:stats())
  if args.json then
    return terminal.json(stats)
  end
  write_totals(stats)
  terminal.line()
  if not stats.subscriptions[1] then
    return terminal.line("There is no subscription yet, so events stay pending.")
  end
  write_subscriptions(stats)
end

--- Prometheus's format has no escape for controls, so a name is only altered for a terminal.
local function metrics(args)
  if args.json then
    return status(args)
  end
  local box <close> = arguments.open(args)
  local text = exit.unless(box:metrics())
  terminal.write(terminal.is_attached(1) and display.visible(text, true) or text)
end

local function report(args)
  local overview = require("outbox.dashboard.overview")
  local box <close> = arguments.open(args)
  local facts = exit.unless(overview.gather(box, args.range))
  if not args.json then
    return terminal.write(overview.report(facts, args.title))
  end
  facts.history, facts.failures = outbox.array(facts.history), outbox.array(facts.failures)
  terminal.json(facts)
end

return function(parser)
  arguments.command(parser, {
    name = "status",
    summary = "Show each subscription's backlog, rate and dead letters.",
    details = "WAITING is the part of the backlog that waits for a retry or a delay.",
    examples = { "outbox --db outbox.db status", "outbox status --json | jq .pending" },
    run = status,
  })
  arguments.command(parser, {
    name = "metrics",
    summary = "Print metrics in Prometheus's text format.",
    details = "With --json, it prints the counts that they are made from.",
    examples = { "outbox metrics > outbox.tmp && mv outbox.tmp outbox.prom" },
    run = metrics,
  })
  local command = arguments.command(parser, {
    name = "report",
    summary = "Print the dashboard's overview as one static HTML page.",
    examples = { "outbox report --range 24h > report.html" },
    run = report,
  })
  command:option("--range", "What the charts cover.", "1h"):choices({ "1h", "6h", "24h" })
  command:option("--title", "What to call this outbox."):argname("TEXT")
end
