// A relative vtable holds offsets from a point within it, and the code that adds them is in another function.
// build: clang++-22 -O2 -g -fPIC -fno-rtti -fexperimental-relative-c++-abi-vtables -falign-functions=1
// pad: _ZN4Base3oneEv _ZN7Derived3twoEv
struct Base {
    virtual int one();
    virtual int two();
};
struct Derived : Base {
    int two() override;
};
int Base::one() { return 1; }
int Base::two() { return 2; }
int Derived::two() { return 20; }

int main() {
    Base base;
    Derived derived;
    Base *volatile both[] = {&base, &derived};
    return both[0]->one() + both[0]->two() + both[1]->one() + both[1]->two() != 24;
}
