project('answer', 'c', 'cpp')
executable('answer', 'main.cc', link_with: static_library('short', 'short.c'))
