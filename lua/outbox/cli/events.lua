--- Looking at events: `list`, `show` and `tail`.
local arguments = require("outbox.cli.arguments")
local display = require("outbox.display")
local exit = require("outbox.cli.exit")
local filter = require("outbox.filter")
local json_text = require("outbox.json_text")
local outbox = require("outbox")
local terminal = require("outbox.cli.terminal")
local uv = require("luv")

local PAGE, SCAN = 500, 100000
local TAIL_POLL_MS = 200
local ERROR_WIDTH = 60

--- The payload goes in as the text that was stored. If a row of the intake table brought text that
--- is not JSON, that is `invalid_payload`, a string.
---@param event outbox.StoredEvent
---@return string
local function as_json(event)
  local fields = {}
  for key, value in pairs(event) do
    fields[key] = key ~= "json" and value or nil
  end
  outbox.array(event.deliveries)
  for _, delivery in ipairs(event.deliveries) do
    outbox.array(delivery.history)
  end
  if not pcall(outbox.json, event.json) then
    fields.invalid_payload = display.brief(display.visible(event.json), 65536)
    return terminal.encode(fields)
  end
  local payload = display.unhide((event.json:gsub("[\t\r\n]", " ")))
  return ('%s,"payload":%s}'):format(terminal.encode(fields):sub(1, -2), payload)
end

---@param event outbox.StoredEvent
---@return string
local function aggregate_of(event)
  return event.aggregate_type .. "/" .. event.aggregate_id
end

--- Calls `take` with each of the first `limit` matches. Returns whether there may be more.
---@param box outbox.Box
---@param options outbox.ListOptions
---@param limit integer
---@param take fun(event: outbox.StoredEvent)
---@return boolean
local function search(box, options, limit, take)
  local found, more = 0, true
  while more and found < limit do
    options.limit, options.scan = math.min(limit - found, PAGE), SCAN
    local page = exit.unless(box:list(options))
    for _, event in ipairs(page.events) do
      take(event)
    end
    found, more, options.cursor = found + #page.events, page.more, page.cursor
    if more then
      terminal.progress(found, "event", "Searching: found")
    end
  end
  return more
end

local function list_as_json(box, options, limit)
  local separator = "["
  search(box, options, limit, function(event)
    terminal.write(separator, as_json(event))
    separator = ",\n"
  end)
  terminal.write(separator == "[" and "[]\n" or "]\n")
end

local function list_as_table(box, options, limit)
  local rows = {}
  local more = search(box, options, limit, function(event)
    rows[#rows + 1] = {
      event.id,
      display.time(event.created_at),
      terminal.badge(display.standing(event)),
      event.type,
      aggregate_of(event),
      event.tenant,
      display.brief(event.last_error or "", ERROR_WIDTH),
    }
  end)
  if not rows[1] then
    return terminal.line("No event matches.")
  end
  terminal.columns(rows, { "ID", "CREATED", "STATUS", "TYPE", "AGGREGATE", "TENANT", "LAST ERROR" })
  if more then
    terminal.tell("There may be more: raise --limit.")
  end
end

local function list(args)
  local box <close> = arguments.open(args)
  local options, write = arguments.filter(args), args.json and list_as_json or list_as_table
  options.status, options.order = args.status, args.oldest and "oldest" or "newest"
  write(box, options, args.limit > 0 and args.limit or math.maxinteger)
end

---@param attempt outbox.Attempt
local function write_attempt(attempt)
  terminal.line(
    { ("  Attempt %d"):format(attempt.number), style = "bold" },
    (" failed at %s"):format(display.time(attempt.failed_at)),
    (" after %s"):format(display.span(attempt.duration_ms)),
    attempt.http_status and (", with HTTP %d"):format(attempt.http_status) or ""
  )
  terminal.quote("  | ", attempt.error)
  if attempt.detail then
    terminal.quote("  | ", attempt.detail)
  end
end

---@param delivery outbox.Delivery
local function write_delivery(delivery)
  local remark = display.outlook(delivery)
  terminal.line()
  terminal.line(
    { delivery.subscription, style = "bold" },
    ": ",
    terminal.badge(delivery.status),
    remark and ", " .. remark or ""
  )
  for _, attempt in ipairs(delivery.history) do
    write_attempt(attempt)
  end
end

local function show(args)
  local box <close> = arguments.open(args)
  local event = exit.unless(box:get(args.id))
  if not event then
    return exit.with(exit.NOT_FOUND, "there is no event %s", args.id)
  elseif args.json then
    return terminal.write(as_json(event), "\n")
  end
  terminal.columns({
    { "Event", event.id },
    { "Status", terminal.badge(event.status) },
    { "Type", event.type },
    { "Aggregate", aggregate_of(event) },
    { "Tenant", event.tenant },
    { "Created", display.time(event.created_at) },
  })
  terminal.line("Payload")
  terminal.quote("  ", json_text.indent(event.json))
  for _, delivery in ipairs(event.deliveries) do
    write_delivery(delivery)
  end
end

---@param event outbox.StoredEvent
local function write_tail_line(event)
  local payload = display.brief(event.json, 120)
  local cells = { display.time(event.created_at), event.id, event.type, aggregate_of(event) }
  terminal.line(table.concat(cells, "  "), "  ", { payload, style = "faint" })
end

local function tail(args)
  local box <close> = arguments.open(args)
  local head, recent = exit.unless(box:about()).head, {}
  local write = not args.json and write_tail_line
    or function(event)
      terminal.write(as_json(event), "\n")
    end
  local options = arguments.filter(args)
  options.cursor = head + 1
  search(box, options, args.lines, function(event)
    recent[#recent + 1] = event
  end)
  while recent[1] do
    write(table.remove(recent))
  end
  options.order, options.cursor = "oldest", head
  while true do
    search(box, options, math.maxinteger, write)
    terminal.flush()
    uv.sleep(TAIL_POLL_MS)
  end
end

return function(parser)
  local command = arguments.command(parser, {
    name = "list",
    summary = "List events, the newest first.",
    details = "An event is `retrying` or `dead` if any one of its deliveries is.",
    examples = {
      "outbox list --status dead --subscription shop",
      "outbox list --type 'entry:*' --aggregate-id 42 --since 2h --json",
    },
    run = list,
  })
  command:option("--status", "Only those with this status."):choices(filter.STATUSES)
  arguments.add_filters(command)
  command:option("-n --limit", "How many; 0 for all.", "20", arguments.count):argname("N")
  command:flag("--oldest", "List the oldest first.")

  arguments
    .command(parser, {
      name = "show",
      summary = "Show an event, with each attempt's traceback or reply.",
      examples = { "outbox show 01a3b2c4-5d6e-7f80-9a1b-2c3d4e5f6a7b" },
      run = show,
    })
    :argument("id", "The event's id.")

  command = arguments.command(parser, {
    name = "tail",
    summary = "Follow events as they are stored.",
    details = "With --json, it prints one object a line.",
    examples = { "outbox tail --type 'entry:*'", "outbox tail -n 0 --json | jq .payload" },
    run = tail,
  })
  arguments.add_filters(command)
  command:option("-n --lines", "Start with the last so many.", "10", arguments.count):argname("N")
end
