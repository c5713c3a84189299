//! The functions of the C and C++ runtimes that never return. What follows a call of one belongs to another path.

const NAMES: [&[u8]; 33] = [
    b"abort",
    b"exit",
    b"_exit",
    b"_Exit",
    b"quick_exit",
    b"pthread_exit",
    b"thrd_exit",
    b"err",
    b"errx",
    b"verr",
    b"verrx",
    b"longjmp",
    b"_longjmp",
    b"siglongjmp",
    b"__longjmp_chk",
    b"__assert_fail",
    b"__assert_perror_fail",
    b"__stack_chk_fail",
    b"__stack_chk_fail_local",
    b"__chk_fail",
    b"__fortify_fail",
    b"__libc_fatal",
    b"_Unwind_Resume",
    b"__cxa_throw",
    b"__cxa_rethrow",
    b"__cxa_bad_cast",
    b"__cxa_bad_typeid",
    b"__cxa_call_unexpected",
    b"__cxa_call_terminate",
    b"__cxa_throw_bad_array_new_length",
    b"__clang_call_terminate",
    b"_ZSt9terminatev",
    b"_CxxThrowException",
];

pub fn never_returns(name: &[u8]) -> bool {
    // libstdc++ throws through `std::__throw_length_error` and its like.
    let is_thrower = || {
        let rest = name.strip_prefix(b"_ZSt").unwrap_or_default();
        rest[rest.iter().take_while(|byte| byte.is_ascii_digit()).count()..].starts_with(b"__throw_")
    };
    NAMES.contains(&name) || is_thrower()
}
