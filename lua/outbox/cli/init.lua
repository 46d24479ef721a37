--- The `outbox` command: its parser, and what becomes of a command's errors.
local argparse = require("argparse")
local exit = require("outbox.cli.exit")
local outbox = require("outbox")
local terminal = require("outbox.cli.terminal")

-- Each adds its commands to the parser, in the order of the help.
local PARTS = { "status", "events", "doctor", "mend", "worker", "emit", "webhook" }

local EPILOG = [[
Examples:
   export OUTBOX_DB=/var/lib/outbox/outbox.db
   outbox status
   outbox list --status dead
   outbox retry --subscription shop --since 2h
   outbox help worker

Exit status:
   0  done
   1  the store or the system failed
   2  the command line is wrong
   3  no such store, event or subscription
   4  the input has a bad line
   5  doctor or a webhook's test found a problem]]

---@param parser table the command's, or the whole program's
---@param message string
local function refuse(parser, message)
  io.stderr:write(parser:get_usage(), "\n\n")
  for line in ("outbox: " .. message):gmatch("[^\n]+") do
    terminal.tell(line)
  end
  os.exit(exit.USAGE)
end

local function new_parser()
  local parser = argparse("outbox", "Look at an outbox, mend it, and deliver its events.", EPILOG)
  parser.error = refuse
  parser:help_max_width(100):usage_max_width(100):help_description_margin(28)
  parser:option("--db", "A SQLite file or a server's URL. By default, $OUTBOX_DB."):argname("URL")
  parser:flag("--json", "Write JSON.")
  parser
    :option("--allow-network", "A loopback or private range that webhooks may reach.")
    :argname("CIDR")
    :count("*")
  parser:option("--ca-file", "The certificates that webhooks trust."):argname("FILE")
  parser:option("--spool-dir", "Where this process buffers what it emits."):argname("DIR")
  parser:flag("--version", "Show the version and exit."):action(function()
    print(outbox._VERSION)
    os.exit(exit.OK)
  end)
  for _, part in ipairs(PARTS) do
    require("outbox.cli." .. part)(parser)
  end
  return parser:add_complete_command():add_help_command()
end

--- The library raises for misuse with a bare message. One with a source position is a defect.
---@param raised any
---@return outbox.cli.Ending
local function as_ending(raised)
  if type(raised) == "table" then
    return raised
  elseif raised:find("interrupted!$") then
    return { status = exit.INTERRUPTED, message = "interrupted" }
  elseif raised:find("^[^\n]-%.lua:%d+: ") then
    io.stderr:write(debug.traceback(nil, 2), "\n")
    return { status = exit.FAILED, message = raised }
  end
  return { status = exit.USAGE, message = raised }
end

---@param args table
---@return integer
local function run(args)
  local status = args.run(args) or exit.OK
  terminal.flush()
  return status
end

---@param argv string[]
---@return integer status
return function(argv)
  local ran, result = xpcall(run, as_ending, new_parser():parse(argv))
  if ran then
    return result
  end
  local ending = result --[[@as outbox.cli.Ending]]
  terminal.tell("outbox: " .. ending.message)
  return ending.status
end
