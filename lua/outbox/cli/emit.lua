--- `emit`: stores the events of a JSON Lines file.
local arguments = require("outbox.cli.arguments")
local check = require("outbox.check")
local display = require("outbox.display")
local exit = require("outbox.cli.exit")
local outbox = require("outbox")
local terminal = require("outbox.cli.terminal")
local uv = require("luv")

local LONGEST_LINE = 5 << 20 -- the largest payload, and room for the rest
local CHUNK = 1 << 16
local MOST_ERRORS_KEPT = 1000
local FORM = "each line must be one whole JSON object in UTF-8, ended by LF or CRLF"

--- Iterates over lines. Unlike `io.lines`, it does not fill the memory with one that never ends.
---@param descriptor integer
---@return fun(): string?
local function lines_of(descriptor)
  local buffer, from, ended = "", 1, false
  return function()
    local stop = buffer:find("\n", from, true)
    while not (stop or ended) and #buffer - from <= LONGEST_LINE do
      local chunk = exit.unless(uv.fs_read(descriptor, CHUNK, -1))
      buffer, from, ended = buffer:sub(from) .. chunk, 1, chunk == ""
      stop = buffer:find("\n", #buffer - #chunk + 1, true)
    end
    local first, last = from, stop or #buffer
    from, ended = last + 1, ended or not stop
    return first <= last and buffer:sub(first, last) or nil
  end
end

--- Iterates over the lines that are not blank, with their numbers. Any may start with a byte-order
--- mark, since files get joined.
---@param descriptor integer
---@return fun(): integer?, string
local function filled_lines(descriptor)
  local lines, number = lines_of(descriptor), 0
  return function()
    for text in lines do
      number = number + 1
      local line = text:find("^\u{FEFF}") and text:sub(4) or text
      if #text > LONGEST_LINE then
        return number, text
      elseif line:find("%S") then
        return number, line
      end
    end
    return nil, ""
  end
end

---@type outbox.Check
local function check_key(value, name)
  local is_exact = type(value) == "number"
    and (math.type(value) == "integer" or math.abs(value) < 2 ^ 53)
  if type(value) == "string" then
    return check.name(value, name)
  end
  return is_exact and math.tointeger(value) or check.refuse(name, "a string or an integer", value)
end

---@type table<string, outbox.Check>
local FIELDS = {
  type = check.name,
  aggregate_type = check.name,
  aggregate_id = check_key,
  payload = function(json)
    return json
  end,
  tenant = check.name,
  dedupe_key = check_key,
  delay_ms = check.duration(0),
}
local REQUIRED = { "type", "aggregate_type", "aggregate_id", "payload" }
local KNOWN = "type, aggregate_type, aggregate_id, payload, tenant, dedupe_key, delay_ms"

--- Raises unless the line is an event that `emit` would take.
---@param line string
---@return table
local function read_event(line)
  if #line > LONGEST_LINE then
    error("it is longer than 5 MiB", 0)
  end
  local is_object, event = pcall(outbox.decode_envelope, line)
  if not is_object then
    error(("%s (%s)"):format(display.brief((event:gsub("%.$", "")), 200), FORM), 0)
  end
  for name, value in pairs(event) do
    local check_field = FIELDS[name]
    if not check_field then
      error(("the field %s is unknown (known: %s)"):format(check.show(name), KNOWN), 0)
    end
    event[name] = value ~= outbox.null and check_field(value, name) or nil
  end
  for _, name in ipairs(REQUIRED) do
    if not event[name] then
      error(name .. " is missing", 0)
    end
  end
  return event
end

---@class outbox.cli.Tally
---@field emitted integer
---@field bad integer lines
---@field errors { line: integer, message: string }[]
---@field stopped_at? integer the first line that was not stored, if none after it was either
---@field dry_run boolean

---@param tally outbox.cli.Tally
---@param number integer
---@param message string
local function note_error(tally, number, message)
  terminal.tell(("outbox: line %d: %s"):format(number, message))
  if #tally.errors < MOST_ERRORS_KEPT then
    table.insert(tally.errors, { line = number, message = display.visible(message) })
  end
end

---@param box outbox.Box
---@param event table
---@return string id
local function store(box, event)
  local key, delay_ms = event.dedupe_key, event.delay_ms
  local id, message = box:emit(
    event.type,
    event.aggregate_type,
    event.aggregate_id,
    event.payload,
    event.tenant,
    (key or delay_ms) and { dedupe_key = key, delay_ms = delay_ms }
  )
  return id or error(message, 0)
end

--- Returns nothing, or an exit status and why.
---@param box? outbox.Box none in a dry run
---@param line string
---@return integer?, any
local function emit_line(box, line)
  local is_valid, event = pcall(read_event, line)
  if not is_valid then
    return exit.BAD_INPUT, event
  elseif box then
    local stored, problem = pcall(store, box, event)
    return not stored and exit.FAILED or nil, problem
  end
end

--- Returns the exit status, if it is not 0.
---@param box? outbox.Box
---@param descriptor integer
---@param skips_bad_lines boolean
---@param tally outbox.cli.Tally
---@return integer?
local function emit_lines(box, descriptor, skips_bad_lines, tally)
  for number, line in filled_lines(descriptor) do
    local status, problem = emit_line(box, line)
    if status then
      note_error(tally, number, tostring(problem))
      tally.bad = tally.bad + (status == exit.BAD_INPUT and 1 or 0)
      if status == exit.FAILED or #line > LONGEST_LINE or not skips_bad_lines then
        tally.stopped_at = number
        return status
      end
    else
      tally.emitted = tally.emitted + 1
      terminal.progress(tally.emitted, "event", box and "Stored" or "Checked")
    end
  end
  return tally.bad > 0 and exit.BAD_INPUT or nil
end

---@param tally outbox.cli.Tally
---@return string
local function summarize(tally)
  local verb = tally.dry_run and "Would store" or "Stored"
  local lead = ("%s %s"):format(verb, display.counted(tally.emitted, "event"))
  if tally.stopped_at then
    return ("%s, and nothing from line %d on."):format(lead, tally.stopped_at)
  elseif tally.bad > 0 then
    local ending = tally.dry_run and "%s, but for %s." or "%s, and skipped %s."
    return ending:format(lead, display.counted(tally.bad, "bad line"))
  end
  return lead .. "."
end

local function emit(args)
  local descriptor = 0
  if args.file and args.file ~= "-" then
    descriptor = exit.unless(uv.fs_open(args.file, "r", 0))
  elseif terminal.is_attached(descriptor) then
    terminal.tell("Reading JSON Lines. End with Ctrl-D.")
  end
  local box <close> = not args.dry_run and arguments.open(args, { create = true }) or nil
  local tally = { emitted = 0, bad = 0, errors = outbox.array(), dry_run = not box }
  local status = emit_lines(box, descriptor, args.keep_going or args.dry_run, tally)
  if box then
    local closed, problem = box:close()
    if not closed then
      terminal.tell("outbox: " .. problem)
      status = exit.FAILED
    end
  end
  terminal.outcome(args, tally, summarize(tally))
  return status
end

return function(parser)
  local command = arguments.command(parser, {
    name = "emit",
    summary = "Store events from JSON Lines.",
    details = ("Each line is an object with the fields %s; the last three are optional."):format(
      KNOWN
    ) .. " It stops at the first bad line, and says how many events it stored before that.",
    examples = {
      [[echo '{"type":"ping","aggregate_type":"host","aggregate_id":1,"payload":1}' | outbox emit]],
      "outbox emit --dry-run events.jsonl && outbox emit events.jsonl",
    },
    run = emit,
  })
  command:argument("file", "By default, standard input."):args("?")
  command:flag("--dry-run", "Check every line, and store nothing.")
  command:flag("--keep-going", "Skip bad lines, and store the others.")
end
