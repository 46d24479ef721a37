-- Handlers for a polling thread: each event's `n` becomes a line of the file that SEEN names.
return function(box)
  assert(box:subscribe("noting", "entry:*", function(event)
    local file <close> = assert(io.open(os.getenv("SEEN"), "a"))
    file:write(assert(event.payload.n, "there is no n"), "\n")
  end, { retry = { attempts = 1 } }))
end
