CFLAGS = -O2
CXXFLAGS = -O2

answer: main.o short.o
	$(CXX) $^ -o $@
